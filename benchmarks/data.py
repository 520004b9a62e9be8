"""Measures the CPU time and peak memory of reading data, each file in a fresh process.

`readers` reads each format at a usual size and at ten times that. `costly` reads small files that stand for much.
`tokens` prepares 10 MB and 100 MB for GPT-2. With no argument, these three run.

`previews FILE...` takes CSV files of a text and a label, and repeats their rows up to 200,000, each with a number of
its own. It has a service preview them twice with the model `auto`: as labelled rows, as chats and as plain text.
"""

import argparse
import csv
import io
import json
import multiprocessing
import random
import tempfile
import time
import zlib
from collections import deque
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import psutil
from arro3.core import Array, DataType

from tests import files
from tiletune.engine.data.items import Document, Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source, read_items
from tiletune.engine.errors import DataError
from tiletune.engine.machine import cpu_name, peak_memory_bytes

ROW_WORDS = 80
PREVIEW_ROWS = 200_000


def jsonl(rows: list[str]) -> str:
    return "".join(json.dumps({"prompt": row[:100], "completion": row[100:]}) + "\n" for row in rows)


def page(row: str) -> str:
    return "\n".join(row[start : start + 80] for start in range(0, len(row), 80))


# Each gives the usual number of rows, and writes a file of such rows.
READERS: dict[str, tuple[int, Callable[[list[str]], str | bytes]]] = {
    "a.txt": (10_000, "\n".join),
    "a.jsonl": (10_000, jsonl),
    "a.json": (10_000, lambda rows: json.dumps([{"text": row} for row in rows])),
    "a.csv": (10_000, lambda rows: files.table([("text", "id"), *((row, 1) for row in rows)])),
    "a.parquet": (10_000, lambda rows: files.parquet(text=rows)),
    "a.xlsx": (5_000, lambda rows: files.sheet_xml("".join(map(sheet_row, rows)))),
    "a.html": (5_000, lambda rows: files.html(*rows)),
    "a.docx": (2_000, lambda rows: files.word_xml("".join(map(word_paragraph, rows)))),
    "a.pdf": (500, lambda rows: files.pdf(*map(page, rows))),
    "a.zip": (1_000, lambda rows: files.zipped({f"{number}.txt": row for number, row in enumerate(rows)})),
}
COSTLY: dict[str, Callable[[], bytes]] = {
    "xlsx, a row numbered 10⁹": lambda: files.sheet_xml('<row r="1000000000"><c><v>1</v></c></row>'),
    "xlsx, 20,000 cells in column XFD": lambda: files.sheet_xml(
        "".join(f'<row><c r="XFD{number}"><v>1</v></c></row>' for number in range(2, 20_002))
    ),
    "zip, 190 MB of commas on one line": lambda: files.zipped({"a.csv": "text,id\n" + "," * 190_000_000}),
    "zip, the same in lines of 16 MB": lambda: files.zipped({"a.csv": "text,id\n" + ("," * 16_000_000 + "\n") * 12}),
    "zip, the same in lines of 16 KB": lambda: files.zipped({"a.csv": "text,id\n" + ("," * 16_000 + "\n") * 12_000}),
    "zip, the same in lines of 2 bytes": lambda: files.zipped({"a.csv": "text,id\n" + ",\n" * 95_000_000}),
    "zip, 190 MB of HTML tags": lambda: files.zipped({"a.html": "<p>" * 63_000_000}),
    "docx, 5 million empty paragraphs": lambda: files.word_xml("<w:p/>" * 5_000_000),
    "docx, 700,000 empty paragraphs": lambda: files.word_xml("<w:p/>" * 700_000),
    "Parquet, 10 million blank rows": lambda: files.parquet(text=[None] * 10_000_000),
    "Parquet, 16 MB repeated in 100 rows": lambda: files.parquet(text=repeated("x" * 16_000_000, 100)),
    "PDF, a page that unpacks to 100 MB": lambda: inflating_pdf(100_000_000),
    "PDF, 20,000 empty pages": lambda: files.pdf(*[""] * 20_000),
}
TOKENS: dict[str, Callable[[list[str]], str]] = {
    "prose.txt": "\n".join,
    "one-line-no-spaces.txt": lambda rows: "".join(filter(str.isalpha, "".join(rows))),
    "pairs.jsonl": jsonl,
}


def sheet_row(text: str) -> str:
    return f'<row><c t="inlineStr"><is><t>{files.escape(text)}</t></is></c></row>'


def word_paragraph(text: str) -> str:
    return f"<w:p><w:r><w:t>{files.escape(text)}</w:t></w:r></w:p>"


def repeated(text: str, count: int) -> Array:
    one = Array([text], DataType.string()).cast(DataType.dictionary(DataType.int32(), DataType.string()))
    return one.take(Array([0] * count, DataType.int32()))


def inflating_pdf(size_bytes: int) -> bytes:
    packed = zlib.compress(b"q Q " * (size_bytes // 4))
    stream = b"<</Filter/FlateDecode/Length %d>>\nstream\n%b" % (len(packed), packed)
    return files.pdf("").replace(b"<</Length 16>>\nstream\n50 50 99 99 re f", stream)


def random_rows(count: int) -> list[str]:
    from tests.tiny import SAMPLE

    words, chance = SAMPLE.read_text().split(), random.Random(0)
    return [" ".join(chance.choices(words, k=ROW_WORDS)) for _ in range(count)]


def read(path: Path) -> str:
    """Reads a file without tokenizing it, and returns the cost and any refusal."""
    start, refusal = time.process_time(), ""
    try:
        for item in read_items(Source(path, path.name), DataOptions(), Findings()):
            if isinstance(item, Document):
                deque(item.chunks, maxlen=0)
    except DataError as error:
        refusal = f"; refused: {error.message.split(': ', 1)[1].split('. ')[0]}"
    return cost_since(start) + refusal


def prepare(path: Path) -> str:
    """Prepares a file for GPT-2, and returns the cost."""
    from tests import runs
    from tiletune.engine import hub

    model, start = hub.fetch(hub.repository_of("gpt2")), time.process_time()
    runs.dataset(path, model, path.parent / "cache")
    return cost_since(start)


def cost_since(start: float) -> str:
    return f"{time.process_time() - start:.2f} s, {peak_memory_bytes() / 1e6:.0f} MB"


def measure(task: Callable[[Path], str], name: str, content: str | bytes) -> str:
    """Writes a file, and runs a task on it in a fresh process."""
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1) as pool:
        path = Path(folder, name)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return pool.apply(task, [path])


def preview_files(paths: list[Path]) -> dict[str, str]:
    """Returns the content of each file to preview, by its name."""
    given = [row for path in paths for row in list(csv.reader(io.StringIO(path.read_text(encoding="utf-8"))))[1:]]
    random.Random(0).shuffle(given)
    rows = [(f"{text} (ticket {n})", label) for n, (text, label) in enumerate(islice(cycle(given), PREVIEW_ROWS))]
    chats = (
        [{"role": "user", "content": text}, {"role": "assistant", "content": f"That is about {label}."}]
        for text, label in rows
    )
    return {
        "labelled.csv": files.table([("text", "label"), *rows]),
        "chats.jsonl": "".join(json.dumps({"messages": messages}) + "\n" for messages in chats),
        "plain.txt": "\n".join(map(" ".join, rows)),
    }


def print_previews(paths: list[Path]) -> None:
    """Prints the CPU time of a service and its children for each file's first preview, and for the same again."""
    from tests.live import Service

    def seconds(server: psutil.Process) -> float:
        return sum(sum(process.cpu_times()[:4]) for process in (server, *server.children(recursive=True)))

    print("\n| File | Size | Model | First preview | The same again |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, Service(Path(folder), "--no-worker", HF_HUB_OFFLINE="0") as service:
        service.http.timeout = None
        for name, content in preview_files(paths).items():
            body, costs = {"training_file": service.upload(content.encode(), name)}, []
            for _ in range(2):
                start = seconds(service.server)
                model = service.post("/v1/fine_tuning/previews", body)["settings"]["model"]
                costs.append(f"{seconds(service.server) - start:.1f} s")
            print(f"| {name} | {len(content) / 1e6:.0f} MB | {model} | {' | '.join(costs)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["readers", "costly", "tokens", "previews"])
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    part = arguments.part
    if (part == "previews") != bool(arguments.files):
        parser.error("previews needs CSV files of a text and a label, and no other part takes any")
    print(f"{cpu_name()}; measured")
    if part == "previews":
        print_previews(arguments.files)
    if part in (None, "readers"):
        print("\n| File | Rows | At that size | At ten times |\n|---|---|---|---|")
        for name, (count, write) in READERS.items():
            costs = [measure(read, name, write(random_rows(rows))) for rows in (count, 10 * count)]
            print(f"| {name[2:]} | {count:,} | {' | '.join(costs)} |", flush=True)
    if part in (None, "costly"):
        print("\n| File | Size | Result |\n|---|---|---|")
        for name, write_costly in COSTLY.items():
            content = write_costly()
            print(f"| {name} | {len(content) / 1e3:,.0f} KB | {measure(read, 'a', content)} |", flush=True)
    if part in (None, "tokens"):
        print("\n| File | 10 MB | 100 MB |\n|---|---|---|")
        row_bytes = len("".join(random_rows(1000))) / 1000
        for name, write_text in TOKENS.items():
            costs = [measure(prepare, name, write_text(random_rows(int(size / row_bytes)))) for size in (10e6, 100e6)]
            print(f"| {name} | {' | '.join(costs)} |", flush=True)


if __name__ == "__main__":
    main()
