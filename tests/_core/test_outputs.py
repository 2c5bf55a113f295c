import pytest

from cmikeras._core.files import atomic_files


def test_of_two_jobs_that_finish_together_the_second_replaces_nothing(tmp_path):
    def job(text, meanwhile=lambda: None):
        with atomic_files(tmp_path, ["page", "model"], overwrite=False) as paths:
            for path in paths.values():
                path.write_text(text)
            meanwhile()

    with pytest.raises(FileExistsError, match="overwrite"):
        job("second", meanwhile=lambda: job("first"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first", "first"]
