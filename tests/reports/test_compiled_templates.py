import pytest

from fitbrief.templates import environment


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "_get_bytecode_cache", lambda: environment._BytecodeCache(str(tmp_path)))
    return tmp_path


def render_reference():
    return environment.make_environment({}).get_template("parts.html.j2").module.reference("a", "fig", 1)


@pytest.mark.parametrize("length", [0, 20, 500])
def test_damaged_code_is_compiled_again(cache_directory, length):
    expected = render_reference()
    (file,) = cache_directory.iterdir()
    file.write_bytes(file.read_bytes()[:length])
    assert render_reference() == expected


def test_a_deleted_cache_directory_causes_no_error(cache_directory):
    cache_directory.rmdir()
    assert "Figure" in render_reference()


def test_a_studys_own_template_is_not_cached(cache_directory):
    assert environment.make_environment({"own.j2": "private"}).get_template("own.j2").render() == "private"
    assert not list(cache_directory.iterdir())
