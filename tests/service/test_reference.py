"""The examples that the API's page offers under "Try it out" are accepted."""

import json

from tests.live import JOBS


def test_each_body_has_an_example_that_is_accepted(own_service):
    description = own_service.get("/openapi.json")
    bodies = {
        path: body["schema"]["$ref"].rpartition("/")[2]
        for path, methods in description["paths"].items()
        if (body := methods.get("post", {}).get("requestBody", {}).get("content", {}).get("application/json"))
    }
    assert {JOBS, "/v1/npu/estimates"} <= bodies.keys()
    file_id = own_service.upload()
    for path, name in bodies.items():
        (example,) = description["components"]["schemas"][name].get("examples", [None])
        assert example, path
        own_service.post(
            path, json.loads(json.dumps(example).replace("file-ID", file_id).replace("gpt2", "local:gpt2"))
        )
