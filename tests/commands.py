"""Runs other programs to their end."""

import subprocess


def run(*command, status=0, **options):
    """Runs a command, and returns its standard output, or its errors if it is expected to fail."""
    done = subprocess.run(list(map(str, command)), capture_output=True, stdin=subprocess.DEVNULL, **options)
    output, errors = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
    assert done.returncode == status, output[-8000:] + errors[-4000:]
    return errors if status else output
