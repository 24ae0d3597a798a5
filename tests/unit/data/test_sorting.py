from pathlib import Path

from fdd_cli.data.sorting import get_directory_names


def test_class_names_map_to_distinct_safe_directory_names():
    names = ["a/b", "a_b", "..", ".", "/etc", "Cat", "cat", "NUL", "é" * 300, "é" * 301, ".git", "a\\b", "50% off"]
    directories = get_directory_names(names)
    assert all(directories[name] == name for name in ("a_b", "Cat", "50% off"))
    assert directories["NUL"] == "_NUL"
    for name, directory in directories.items():
        Path(directory.lower()).mkdir()
        assert Path(directory).resolve().parent == Path.cwd(), name
        assert directory[0] != ".", name
