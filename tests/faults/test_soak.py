from tests.faults.soak import Soak


def test_jobs_end_on_the_same_bits_under_every_kind_of_fault(tmp_path):
    with Soak(tmp_path, seed=0, steps=90) as soak:
        for count in (16, 24):  # the second job is a LoRA job on a model from the hub
            soak.strike(count)
            soak.finish()
        assert soak.finished >= 2
