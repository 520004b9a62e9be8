"""Chooses how an evaluation's file is written again."""

from typing import IO

from tiletune.app.data_dir import DataDir
from tiletune.app.prediction_files.request import FileRequest
from tiletune.app.prediction_files.table import Table
from tiletune.app.prediction_files.text_files import write_delimited, write_json_lines
from tiletune.engine.tasks.registry import form_named

# The writers of xlsx and Parquet are imported when a file needs them, as each loads a large library.


def write_predictions(data: DataDir, request: FileRequest, file: IO[bytes]) -> None:
    """Writes the file that a request asks for. In its own format, a workbook or a Parquet file only gains columns."""
    table, survey = Table(data, request), request.evaluation.survey
    is_own_format = survey is not None and survey.format == request.format
    if request.format == "jsonl":
        write_json_lines(table, file, predicts_objects=form_named(request.evaluation.task).has_objects)
    elif request.format == "parquet":
        from tiletune.app.prediction_files.parquet import extend_parquet, write_parquet

        (extend_parquet if is_own_format and table.fits_its_file() else write_parquet)(table, file)
    elif request.format == "xlsx":
        from tiletune.app.prediction_files.new_workbook import write_workbook
        from tiletune.app.prediction_files.own_workbook import extend_workbook

        if is_own_format and survey and survey.sheet and table.fits_its_file():
            extend_workbook(table, survey.sheet, file)
        else:
            write_workbook(table, file)
    else:
        own = survey.delimiter if survey and is_own_format else None
        delimiter = request.delimiter or own or ("\t" if request.format == "tsv" else ",")
        write_delimited(table, file, delimiter, byte_order_mark=not survey or survey.byte_order_mark)
