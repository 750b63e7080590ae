"""Runners that evaluate an export in its real program. Each returns a DataFrame of the outputs and `flag`."""

import ast
import io
import math
import os
import re
import runpy
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
import openpyxl
import pandas as pd
import pytest


def find_program(name, *directories):
    program = shutil.which(name, path=os.pathsep.join([*map(str, directories), os.environ["PATH"]]))
    if not program:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
    return program


def run_program(*arguments, **options):
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def read_csv_output(text):
    return pd.read_csv(io.StringIO(text)).rename(columns={"prediction_flag": "flag"})


@pytest.fixture(scope="session")
def run_python():
    def run_export(path, rows):
        evaluate = runpy.run_path(path)["evaluate"]
        return pd.DataFrame([evaluate(row) for row in rows.to_dict("records")])

    return run_export


@pytest.fixture(scope="session")
def run_r():
    script = (
        "a <- commandArgs(TRUE); source(a[1]); "
        "rows <- read.csv(a[2], check.names = FALSE, encoding = 'UTF-8'); "
        "write.csv(predict_model(rows), stdout(), row.names = FALSE)"
    )

    def run_export(path, rows):
        rows.to_csv(csv_path := path.with_suffix(".csv"), index=False)
        environment = os.environ | {"LC_ALL": "C.UTF-8", "R_ENABLE_JIT": "0"}
        return read_csv_output(
            run_program(find_program("Rscript"), "-e", script, path, csv_path, env=environment)
        )

    return run_export


@pytest.fixture(scope="session")
def run_sqlite():
    def run_export(path, rows):
        with closing(sqlite3.connect(":memory:")) as connection:
            rows.to_sql("subjects", connection, index=False)
            return pd.read_sql(path.read_text("utf-8"), connection).rename(
                columns={"prediction_flag": "flag"}
            )

    return run_export


@pytest.fixture(scope="session")
def run_duckdb():
    def run_export(path, rows):
        with duckdb.connect(config={"threads": 1}) as connection:
            connection.register("subjects", rows.assign(row_number=range(len(rows))))
            outputs = (
                connection.sql(path.read_text("utf-8")).df().sort_values("row_number", ignore_index=True)
            )
        return outputs.rename(columns={"prediction_flag": "flag"})

    return run_export


@pytest.fixture(scope="session")
def run_postgresql():
    """Start a server that listens only on a socket in a temporary directory."""
    directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    initdb, pg_ctl, psql = (find_program(name, *directories) for name in ("initdb", "pg_ctl", "psql"))
    with tempfile.TemporaryDirectory() as directory:
        options = {"cwd": directory}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(directory, "nobody")
            options["user"] = "nobody"
        run_program(initdb, "-D", "data", "-U", "test", "-E", "UTF8", "--no-locale", "--no-sync", **options)
        server_options = f"-k {directory} -c listen_addresses='' -c fsync=off -c jit=off"
        run_program(pg_ctl, "-D", "data", "-l", "log", "-o", server_options, "-w", "start", **options)

        def run_export(path, rows):
            types = ["double precision" if dtype.kind in "fi" else "text" for dtype in rows.dtypes]
            columns = ", ".join(
                f'"{n.replace('"', '""')}" {t}' for n, t in zip(rows.columns, types, strict=True)
            )
            commands = [
                "-c",
                f"CREATE TEMP TABLE subjects ({columns})",
                "-c",
                "COPY subjects FROM STDIN CSV HEADER",
            ]
            connection = [
                "-h",
                directory,
                "-U",
                "test",
                "-d",
                "postgres",
                "-X",
                "-q",
                "--csv",
                "-v",
                "ON_ERROR_STOP=1",
            ]
            environment = os.environ | {"PGCLIENTENCODING": "UTF8"}
            return read_csv_output(
                run_program(
                    psql, *connection, *commands, "-f", path, input=rows.to_csv(index=False), env=environment
                )
            )

        yield run_export
        run_program(pg_ctl, "-D", "data", "-m", "immediate", "stop", **options)


@pytest.fixture(scope="session")
def run_libreoffice(tmp_path_factory):
    """Return a function that fills in a copy of each (workbook, row of inputs), and recalculates all in one run."""
    program = find_program("soffice")

    def run_exports(cases):
        directory, outputs = tmp_path_factory.mktemp("workbooks"), []
        for k, (path, values) in enumerate(cases):
            workbook = openpyxl.load_workbook(path)
            for row_number, value in enumerate(values, 3):
                cell = workbook["Calculator"].cell(row_number, 2, None if pd.isna(value) else value)
                cell.data_type = "s" if isinstance(value, str) else "n"
            workbook.save(directory / f"{k}.xlsx")
        profile = f"-env:UserInstallation={(directory / 'profile').as_uri()}"
        conversion = ["--headless", "--convert-to", "xlsx", "--outdir", directory / "out"]
        run_program(program, profile, *conversion, *directory.glob("*.xlsx"))
        for k in range(len(cases)):
            sheet = openpyxl.load_workbook(directory / f"out/{k}.xlsx", data_only=True)["Calculator"]
            outputs.append({label: value or None for label, value, *_ in sheet.values})
        return outputs

    return run_exports


REDCAP_TOKEN = r"\[[a-z][a-z0-9_]*\]|'\w*'|\d+(?:\.\d+)?|(?:if|exponential|log|sqrt)\(|or\b|[-+*/<=(), ]"


@pytest.fixture(scope="session")
def evaluate_redcap():
    """Return an evaluator of the part of REDCap's documented grammar that exports use."""

    class LazyConditional(ast.NodeTransformer):
        def visit_Call(self, node):
            self.generic_visit(node)
            return ast.IfExp(*node.args) if node.func.id == "if_" else node

    def evaluate_equation(line, fields):
        assert "".join(re.findall(REDCAP_TOKEN, line)) == line
        source = re.sub(r"\[(\w+)\]", r"fields['\1']", line).replace("if(", "if_(").replace(" = ", " == ")
        tree = ast.fix_missing_locations(LazyConditional().visit(ast.parse(source, mode="eval")))
        functions = {"exponential": math.exp, "log": math.log, "sqrt": math.sqrt, "fields": fields}
        return eval(compile(tree, "redcap", "eval"), functions)

    return evaluate_equation
