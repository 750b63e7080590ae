"""Spreadsheet formatting that affects reading: percentage cells and hidden rows."""

import io
import re
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

lazy import xlrd

from fitbrief.data.errors import DAMAGED, InputError

BUILT_IN_PERCENTAGES = {"9": "0%", "10": "0.00%"}
# A sign in quotes or after a backslash is only printed, and multiplies nothing.
LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*\]')
TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


@dataclass(frozen=True)
class CellFormats:
    """The (row, column) indices of percentage cells, and the indices of hidden rows, from 0."""

    percentages: list[tuple[int, int]] = field(default_factory=list)
    hidden_rows: list[int] = field(default_factory=list)


def read_cell_formats(path: Path, sheet: str, height: int, width: int) -> CellFormats:
    """Read the formatting of `sheet` in an xls, xlsx or ods file. `height` and `width` bound ods repeats."""
    try:
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                return _read_xls_formats(path, sheet)
        with zipfile.ZipFile(path) as archive:
            if "content.xml" in archive.namelist():
                return _read_ods_formats(archive, sheet, height, width)
            return (
                _read_xlsx_formats(archive, sheet) if "xl/styles.xml" in archive.namelist() else CellFormats()
            )
    except MemoryError:
        raise
    except Exception as error:  # on a corrupt file the parsers raise many types besides their own
        raise InputError(DAMAGED) from error


def _is_percentage(number_format: str) -> bool:
    return "%" in LITERAL.sub("", number_format)


def _read_xls_formats(path: Path, name: str) -> CellFormats:
    """Return the percentage cells and hidden rows of sheet `name` in an .xls file."""
    with xlrd.open_workbook(path, io.StringIO(), formatting_info=True, on_demand=True) as book:
        sheet, formats = book.sheet_by_name(name), book.format_map
        percent_styles = [
            _is_percentage(formats[style.format_key].format_str or "") for style in book.xf_list
        ]
        cells = ((i, j) for i in range(sheet.nrows) for j in range(sheet.ncols))
        return CellFormats(
            [cell for cell in cells if percent_styles[sheet.cell_xf_index(*cell)]],
            [i for i, row in sheet.rowinfo_map.items() if row.hidden],
        )


def _read_xlsx_formats(archive: zipfile.ZipFile, name: str) -> CellFormats:
    """Return the percentage cells and hidden rows of sheet `name` in an .xlsx archive."""

    def find_attributes(part: str, path: str) -> list[dict[str, str]]:
        return [
            element.attrib for element in ElementTree.fromstring(archive.read(f"xl/{part}")).iterfind(path)
        ]

    custom_formats = {
        number_format["numFmtId"]: number_format["formatCode"]
        for number_format in find_attributes("styles.xml", "{*}numFmts/*")
    }
    formats = [
        (BUILT_IN_PERCENTAGES | custom_formats).get(s.get("numFmtId", ""), "")
        for s in find_attributes("styles.xml", "{*}cellXfs/*")
    ]
    percent_styles = {str(k) for k, number_format in enumerate(formats) if _is_percentage(number_format)}
    sheet = next(sheet for sheet in find_attributes("workbook.xml", "{*}sheets/*") if sheet["name"] == name)
    relationship_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    target = next(
        r["Target"] for r in find_attributes("_rels/workbook.xml.rels", "*") if r["Id"] == relationship_id
    )
    content = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    cell_formats, i = CellFormats(), -1
    if percent_styles or re.search(rb"""hidden=["'][1t]""", content):  # most sheets need no second parse
        for _, row in ElementTree.iterparse(io.BytesIO(content)):
            if row.tag.endswith("}row"):
                i, j = int(row.get("r", i + 2)) - 1, -1
                if row.get("hidden") in ("1", "true"):
                    cell_formats.hidden_rows.append(i)
                for cell in row:
                    letters = cell.get("r", "").rstrip("0123456789")[::-1]
                    j = (
                        sum((ord(c) - ord("@")) * 26**k for k, c in enumerate(letters)) - 1
                        if letters
                        else j + 1
                    )
                    if cell.get("s", "0") in percent_styles:
                        cell_formats.percentages.append((i, j))
                row.clear()
    return cell_formats


def _read_ods_formats(archive: zipfile.ZipFile, name: str, height: int, width: int) -> CellFormats:
    """Return the percentage cells and hidden rows of sheet `name` in an .ods archive, within `height` x `width`."""
    tables = ElementTree.fromstring(archive.read("content.xml")).iter(f"{TABLE}table")
    cell_formats, i = CellFormats(), 0
    for row in next(table for table in tables if table.get(f"{TABLE}name") == name).iter(f"{TABLE}table-row"):
        rows, j = range(i, min(i := i + int(row.get(f"{TABLE}number-rows-repeated", 1)), height)), 0
        if row.get(f"{TABLE}visibility", "visible") != "visible":
            cell_formats.hidden_rows.extend(rows)
        for cell in row:
            columns = range(j, min(j := j + int(cell.get(f"{TABLE}number-columns-repeated", 1)), width))
            if cell.get(VALUE_TYPE) == "percentage":
                cell_formats.percentages.extend((r, c) for r in rows for c in columns)
    return cell_formats
