"""LangChain's own suite for sandbox backends."""

import subprocess
from pathlib import Path

import pytest
from deepagents.backends.protocol import ExecuteResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox
from langchain_tests.integration_tests import SandboxIntegrationTests
from support import IMAGE, need_image

import pinfold
from pinfold.adapters.deepagents import PinfoldBackend

CONTRADICTED = {
    "test_glob": "BaseSandbox.glob gives absolute paths",
    "test_glob_basic_pattern": "BaseSandbox.glob gives absolute paths",
    "test_glob_hidden_files_explicitly": "BaseSandbox.glob gives absolute paths",
    "test_glob_with_character_class": "BaseSandbox.glob gives absolute paths",
    "test_glob_with_question_mark": "BaseSandbox.glob gives absolute paths",
    "test_glob_with_directories": "BaseSandbox.glob leaves out folders",
    "test_write_existing_file_fails": "BaseSandbox.write overwrites",
}


class TestPinfold(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self):
        need_image()
        with pinfold.Sandbox(image=IMAGE) as box:
            yield PinfoldBackend(box)

    @pytest.fixture(autouse=True)
    def expect_the_contradicted_to_fail(self, request):
        if reason := CONTRADICTED.get(request.node.name):
            request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))


class PlainBackend(BaseSandbox):
    """With nothing of Pinfold's. The tests below give it paths in their own folder only."""

    id = "plain"

    def execute(self, command, *, timeout=None):
        done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
        return ExecuteResponse(done.stdout + done.stderr, done.returncode)

    def upload_files(self, files):
        for path, content in files:
            Path(path).write_bytes(content)
        return [FileUploadResponse(path) for path, _ in files]

    def download_files(self, paths):
        raise NotImplementedError


@pytest.mark.parametrize("name", CONTRADICTED)
def test_a_contradicted_test_fails_for_a_plain_subprocess_backend_too(name, tmp_path):
    with pytest.raises(AssertionError):
        getattr(TestPinfold(), name)(PlainBackend(), str(tmp_path))


@pytest.mark.parametrize("name", ["test_glob_recursive_pattern", "test_write_new_file"])
def test_their_neighbours_pass_for_that_backend(name, tmp_path):
    getattr(TestPinfold(), name)(PlainBackend(), str(tmp_path))
    assert any(tmp_path.iterdir())
