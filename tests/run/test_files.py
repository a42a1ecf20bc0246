"""Which reads make a worker out of date."""

import os

from diffcheck.run.files import FilesRead


def test_a_file_counts_unless_the_process_made_it_as_a_temporary_one(tmp_path):
    files, own, theirs = FilesRead(), tmp_path / "tmp1.ptx.o", tmp_path / "table.txt"
    files.hear("tempfile.mkstemp", (str(tmp_path / "tmp1.ptx"),))
    files.hear("open", (str(tmp_path), "r", os.O_RDONLY))
    for file, is_current in ((own, True), (theirs, False)):
        file.write_text("1")
        files.hear("open", (str(file), "r", os.O_RDONLY))
        file.unlink()
        assert files.are_unchanged() == is_current
