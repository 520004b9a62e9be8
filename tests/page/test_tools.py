"""Tool calls in a job's results and in the Playground."""

from playwright.sync_api import expect

from tests import runs, tools
from tests.page.driving import button, main, posted, run_the_code, type_in, visit
from tests.page.test_looks import AXE, look_at
from tests.page.test_playground import send, written
from tests.tools import BOTH, CHAT, LOOP, ROWS, SINGLE, TOOLS


def test_calls_are_shown_and_their_results_can_be_sent(page, service):
    page.add_init_script(path=AXE)
    tools.write_base(service.data_dir / "models/for-tools")
    wrong = {"messages": [SINGLE[0], tools.calling(("stock", {"item": "<img src=x>"}))], "tools": TOOLS}
    files = [service.upload(runs.jsonl(rows).encode(), "calls.jsonl") for rows in (ROWS, [*ROWS, wrong])]
    fields = {"model": "local:for-tools", "training_file": files[0], "validation_file": files[1]}
    job = service.train(tools.SETTINGS | {"sequence_length": "auto"}, **fields)
    stock, bake = 'stock(item: "salt")', 'bake(grain: "rye", loaves: 2)'

    visit(page, service, f"jobs/{job['id']}")
    expect(page.get_by_label("Mistakes").locator("code")).to_have_text(['stock(item: "<img src=x>")', bake])
    for words in ("Tool accuracy", "Argument accuracy", "No-call accuracy", "By tool"):
        expect(main(page)).to_contain_text(words)
    look_at(page, "tools-results")

    visit(page, service, f"playground?model={job['fine_tuned_model']}")
    body = send(page, BOTH[0]["content"])
    assert (body["tools"], "temperature" in body, written(page, 1)) == (TOOLS, False, [])
    expect(page.locator(".reply code")).to_have_text([bake, stock])
    assert "tool_calls" in run_the_code(page)
    assert send(page, LOOP[0]["content"])["messages"] == LOOP[:1]  # without the calls that got no result
    written(page, 2)
    type_in(page, "Prompt", "12")
    button(page, "Send as the result").click()
    assert written(page, 3) == ["We have 12."]
    _, call, result = posted(page, "/completions")[-1]["messages"]
    assert result == {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": "12"}
    expect(button(page, "Send as the result")).to_have_count(0)
    look_at(page, "tools-playground")
    roles = [message["role"] for message in send(page, CHAT[0]["content"])["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]
