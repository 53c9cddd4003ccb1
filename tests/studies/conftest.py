"""Most cells run in the test's own process, which saves importing torch for each."""

import json
import os
from unittest import mock

import pytest
from tiny.corpus import write_corpus

from voicefit.errors import VoicefitError
from voicefit.studies import child
from voicefit.workers import Workers


@pytest.fixture(scope="session")
def write_study(tmp_path_factory, tiny_base):
    data = tmp_path_factory.mktemp("speech")
    write_corpus(data, "train", clips=24)
    write_corpus(data, "test", clips=8, seed=1)

    def write(folder, body="", top="", test='test = "{data}/test.jsonl"', recipe="epochs = 1"):
        text = f"""{top}
            [parameters]
            data = {json.dumps(str(data))}
            [corpus]
            train = "{{data}}/train.jsonl"
            {test}
            [recipe]
            base = {json.dumps(tiny_base("whisper-brief"))}
            {recipe}
            {body}"""
        (folder / "study.toml").write_text(text)
        return folder / "study.toml"

    write.data = data
    return write


@pytest.fixture(scope="module")
def ran():
    """The folders of the cells that have been run."""
    folders = []

    def here(self, tasks):
        for task in tasks:
            folders.append(task.folder.name)
            (task.folder / "error.txt").unlink(missing_ok=True)
            try:
                with mock.patch.dict(os.environ, task.environment):
                    child.run_cell(json.loads((task.folder / "job.json").read_text()), task.folder / "run")
            except VoicefitError as error:
                (task.folder / "error.txt").write_text(str(error))
            yield task, 0

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Workers, "_here", here)
        yield folders
