from latentwatch.io.tables import list_table_files


def test_listing_skips_hidden_entries_lock_files_and_other_suffixes(tmp_path):
    directory = tmp_path / ".data"
    for name in ("b.CSV", "a.xlsx", "~$a.xlsx", ".c.csv", "d.pdf", "nested.csv/e.jsonl", ".git/f.json"):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    assert [path.name for path in list_table_files(directory)] == ["a.xlsx", "b.CSV"]
    assert [path.name for path in list_table_files(directory, recursive=True)] == [
        "a.xlsx",
        "b.CSV",
        "e.jsonl",
    ]
