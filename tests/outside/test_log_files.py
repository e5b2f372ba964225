"""Old files of the log: compressed, retired, searched by time, or missing."""

import json
import shutil
import subprocess

import pytest
from project_site import refused, wait_for

SMALL_FILES = '[audit]\nrotate = "64KiB"\n'
PADDING = "x" * 70_000


def files(site):
    return sorted((site.own / "state/audit").glob("*.jsonl*"))


def fill(site, count, name="c"):
    """Each command fills a file."""
    for number in range(count):
        newest = files(site)[-1]
        site.call("exec", command=f": {name}{number} {PADDING}")
        wait_for(lambda newest=newest: files(site)[-1].name[:12] != newest.name[:12])


def commands(site, *filters):
    return [entry["command"].split()[1] for entry in site.entries(*filters)]


@pytest.fixture
def old_log(own_site):
    own_site.reload(SMALL_FILES)
    fill(own_site, 6)
    wait_for(lambda: [file.suffix for file in files(own_site)] == [".zst"] * 5 + [".jsonl"] * 2)
    own_site.stop()
    return own_site


def test_old_files_are_compressed_and_read_as_before(old_log):
    assert commands(old_log) == [f"c{number}" for number in range(6)]
    assert old_log.admin("audit", "verify").stdout.startswith("Intact: records 1 to ")
    plain = subprocess.run(["zstd", "-dc", files(old_log)[0]], capture_output=True, check=True).stdout
    assert json.loads(plain.splitlines()[0])["seq"] == 1
    assert files(old_log)[0].stat().st_size < len(plain) / 10
    assert files(old_log)[0].stat().st_mode & 0o777 == 0o600


def test_compression_can_be_turned_off_and_catches_up_when_turned_on(own_site):
    own_site.reload(SMALL_FILES + "compress = false")
    fill(own_site, 4)
    own_site.stop()
    assert {file.suffix for file in files(own_site)} == {".jsonl"}
    own_site.serve()
    wait_for(lambda: [file.suffix for file in files(own_site)].count(".zst") == 3)


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_compressed_file_is_named(old_log, damage):
    file = files(old_log)[1]
    data = file.read_bytes()
    file.write_bytes(data[:-9] if damage == "cut" else data[:-2] + bytes([data[-2] ^ 1]) + data[-1:])
    assert old_log.admin("audit", "verify").stdout.startswith("DAMAGED")
    listed = old_log.admin("audit", "list")
    assert listed.returncode != 0
    assert f"{file.name} is damaged" in listed.stderr


@pytest.mark.parametrize(
    ("index", "words"), [(0, "the records before"), (2, "are missing from"), (-1, "files after record")]
)
def test_a_missing_file_is_never_passed_over(old_log, index, words):
    files(old_log)[index].unlink()
    for command in ["list", "export", "report"]:
        done = old_log.admin("audit", command)
        assert (done.returncode, words in done.stderr) == (1, True), command
    assert old_log.admin("audit", "list", "--partial").returncode == (0 if index == 0 else 1)


def test_a_search_by_time_is_exact_and_reads_only_the_files_that_it_needs(old_log):
    times = [entry["time"] for entry in old_log.entries()]
    for index, time in enumerate(times):
        assert commands(old_log, "--since", time) == [f"c{number}" for number in range(index, 6)]
        assert commands(old_log, "--until", time) == [f"c{number}" for number in range(index)]
    # Only the end of a compressed file is checked when it is read whole.
    for file in files(old_log)[:2]:
        file.write_bytes(file.read_bytes() + b"no frame")
    late = old_log.admin("audit", "list", "--since", times[5])
    assert (late.returncode, late.stdout.count("\n")) == (0, 2)
    assert old_log.admin("audit", "list").returncode != 0


def test_the_chain_goes_on_if_only_compressed_files_are_left(old_log):
    for file in files(old_log)[-2:]:
        file.unlink()
    old_log.serve()
    old_log.stop()
    assert old_log.admin("audit", "verify").returncode == 0


def test_retirement_by_size_is_recorded_and_the_rest_verifies(own_site):
    kept = own_site.own / "kept.jsonl"
    kept.write_text(own_site.admin("audit", "checkpoint").stdout)
    own_site.reload(SMALL_FILES + 'compress = false\nretire_above = "200KiB"')
    fill(own_site, 6)
    wait_for(lambda: len(files(own_site)) == 3)
    own_site.stop()
    assert commands(own_site) == ["c4", "c5"]
    assert "retired" in own_site.admin("audit", "list").stderr
    first_kept = int(files(own_site)[0].name[:12])
    assert own_site.records("log.retire")[-1]["to"] == first_kept - 1
    verdict = own_site.admin("audit", "verify", "--checkpoint", kept)
    assert verdict.returncode == 0
    assert f"Records 1 to {first_kept - 1} were retired" in verdict.stdout

    statement = own_site.own / "state/audit/retired"
    files(own_site)[0].unlink()
    assert own_site.admin("audit", "verify").stdout.startswith(f"DAMAGED at record {first_kept} ")
    statement.write_text(
        statement.read_text().replace(f" {first_kept} ", f" {int(files(own_site)[0].name[:12])} ")
    )
    assert own_site.admin("audit", "verify").stdout.startswith("DAMAGED at record 1 ")


def test_retirement_by_age_reaches_a_quiet_log(own_site):
    own_site.call("exec", command=": old")
    own_site.reload('[audit]\nretire_after = "1s"')
    wait_for(lambda: files(own_site)[0].name != "000000000001.jsonl")
    own_site.stop()
    assert commands(own_site) == []
    assert own_site.admin("audit", "verify").returncode == 0


def test_retirement_does_not_cover_up_a_missing_file(old_log):
    files(old_log)[1].unlink()
    old_log.serve(SMALL_FILES + 'retire_after = "1s"')
    wait_for(lambda: not any(file.suffix == ".zst" for file in files(old_log)))
    old_log.stop()
    assert "went missing, and were not retired" in old_log.admin("audit", "verify").stdout
    assert old_log.admin("audit", "verify", "--partial").returncode == 0


def test_no_callers_text_stops_the_export(own_site):
    with refused("[A-Z_]+"):
        own_site.call("changes.apply", changes="a" + "\u00e9" * 20)
    assert own_site.admin("audit", "export").returncode == 0


def test_a_kept_policy_that_was_changed_or_lost_is_not_shown(own_site):
    digest = own_site.call("server.info")["policy"]
    assert own_site.admin("audit", "policy", digest[:8]).stdout == own_site.policy.read_text()
    folder = own_site.own / "state/audit/policies"
    assert (folder / f"{digest}.toml").stat().st_mode & 0o777 == 0o600
    (folder / f"{digest}.toml").write_text("version = 1\n")
    assert "does not match its hash" in own_site.admin("audit", "policy").stderr
    shutil.rmtree(folder)
    assert "is not beside the log" in own_site.admin("audit", "policy").stderr
