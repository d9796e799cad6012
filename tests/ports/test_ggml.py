"""The ggml adapter, against conda-forge's llama.cpp."""

import itertools
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import ringdump

pytest.importorskip("gguf")

import llama

HERE = Path(__file__).resolve().parent
BUILD = llama.COMMAND.parent
DEPTH = 2
LINKED = ["-DLINKED", f"-I{HERE.parents[1]}/include", BUILD / "libringdump-ggml.a", BUILD / "libringdump.a"]
LINKED += ["-luring", "-ljansson", "-lprotobuf-c", "-lz", "-lm", "-ldl", "-pthread"]


@pytest.fixture(scope="module")
def model_file(smollm, tmp_path_factory):
    path = llama.Port(smollm, DEPTH).write(tmp_path_factory.mktemp("model") / "f16.gguf", "F16")
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def completed(model_file, tmp_path_factory):
    """The run of three passes of llama-completion, and the text that it printed."""
    path = tmp_path_factory.mktemp("completion") / "run"
    text = llama.dump(path, llama.completion(model_file, passes=3)).stdout
    return ringdump.open(path), text


@pytest.fixture
def build(llama_cpp, tmp_path):
    def compile_and_link(source, output, *flags):
        ggml = [f"-L{llama_cpp}/lib", f"-Wl,-rpath,{llama_cpp}/lib", "-lggml-cpu", "-lggml-base"]
        language = ["-std=c23", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-idirafter", llama_cpp / "include"]
        llama.execute(["cc", *language, HERE / source, "-o", tmp_path / output, *flags, *ggml])
        return tmp_path / output

    return compile_and_link


@pytest.fixture(params=["preloaded", "linked"])
def program(request, build):
    """The command of ggml_program.c. The linked one runs without the preloaded library, as a static program does."""
    if request.param == "preloaded":
        return [build("ggml_program.c", "program")]
    return ["env", "-u", "LD_PRELOAD", build("ggml_program.c", "program", *LINKED)]


def names_in(path):
    return [record["name"] for record in ringdump.open(path).records(step=0)]


def assert_holds_the_programs_values(path):
    run = ringdump.open(path)
    assert run.steps == [0, 1]
    assert names_in(path) == ["x", "squared", "tripled", "transposed"]
    for step in run.steps:
        x = np.arange(6, dtype=np.float32).reshape(1, 1, 2, 3) + step
        np.testing.assert_array_equal(run.get("x", step=step), x)
        np.testing.assert_array_equal(run.get("squared", step=step), x * x)
        np.testing.assert_array_equal(run.get("transposed", step=step), 3 * (x * x).swapaxes(2, 3))


def test_llama_completion_prints_the_same_text(completed, model_file):
    _, text = completed
    assert len(text.strip()) > len(llama.PROMPT)
    assert text == llama.execute(llama.completion(model_file, passes=3)).stdout


def test_each_pass_is_a_step_and_the_warm_up_is_left_out(completed, smollm):
    run, _ = completed
    assert run.steps == [0, 1, 2]
    assert run.get("inp_tokens", step=0).ravel().tolist() == llama.tokenize(smollm)
    for step in [1, 2]:
        assert run.get("inp_tokens", step=step).item() == run.get("result_output", step=step - 1).argmax()


def without_announcement(build):
    """The start of a command under which llama.cpp's calls of llama_set_warmup reach nobody, as it now makes none."""
    library = build("other_ggml.c", "quiet.so", "-DQUIET_WARMUP", "-shared", "-fPIC")
    return ["sh", "-c", 'LD_PRELOAD="$0:$LD_PRELOAD" exec "$@"', library]


@pytest.mark.parametrize("options", [["-fit", "on"], ["-fit", "off", "--no-warmup"]])
def test_an_unannounced_warm_up_is_left_out_but_no_prompt_of_the_same_tokens(
    build, model_file, llama_cpp, tmp_path, options
):
    prompt = "<|im_start|><|im_end|>"  # These are BOS and EOS. llama-completion would stop at the second.
    fixed = ["--pooling", "last", "--ctx-size", "256", "--threads", "1", "--device", "none"]
    command = [llama_cpp / "bin/llama-embedding", "-m", model_file, "-p", prompt, *fixed, *options]
    done = llama.dump(tmp_path / "run", [*without_announcement(build), *command])
    assert llama.tokens_of(tmp_path / "run") == [1, 2]
    assert "has announced" not in done.stderr


def test_a_warm_up_that_a_program_announces_itself_is_left_out_aloud(build, tmp_path):
    done = llama.dump(tmp_path / "run", [build("ggml_program.c", "program", "-DANNOUNCES")])
    assert done.stderr.count("program has announced a warm-up") == 1
    assert ringdump.open(tmp_path / "run").steps == [0]
    assert ringdump.open(tmp_path / "run").get("x").min() == 1


def test_the_trial_pass_of_llama_cli_is_left_out(build, model_file, llama_cpp, smollm, tmp_path):
    options = ["--single-turn", "--ctx-size", "256", "--threads", "1", "--device", "none", "-n", "1"]
    command = [llama_cpp / "bin/llama-cli", "-m", model_file, "-p", llama.PROMPT, *options]
    llama.dump(tmp_path / "run", [*without_announcement(build), *command])
    assert ringdump.open(tmp_path / "run").steps == [0]
    assert set(llama.tokens_of(tmp_path / "run")) >= set(llama.tokenize(smollm))


def test_the_run_is_whole_and_says_what_each_node_is(completed):
    run, _ = completed
    llama.execute([llama.COMMAND, "verify", run])
    (record,) = run.records(name="ffn_up-0", step=0)
    assert record["op_type"] == "MUL_MAT"
    assert record["attributes"] == {"weights": "F16"}
    assert record["shape"] == [1, 1, run.get("inp_tokens", step=0).size, 1536]


def rows_in(path):
    run = ringdump.open(path)
    return {record["step"]: run.get(record)[0, 0].tolist() for record in run.records(kind="rows")}


@pytest.mark.parametrize("flash_attention", ["on", "off"])
def test_rows_follow_a_sequence_through_unselected_steps(completed, model_file, tmp_path, flash_attention):
    command = llama.completion(model_file, "-fa", flash_attention, passes=3)
    llama.dump(tmp_path / "run", command, "include=l_out-0", "steps=0|2")
    rows = [[0, position, token] for position, token in enumerate(llama.tokens_of(completed[0]))]
    assert rows_in(tmp_path / "run") == {0: rows[:-2], 2: rows[-1:]}


@pytest.mark.parametrize("cache", ["--kv-unified", "--no-kv-unified"])
def test_rows_tell_parallel_sequences_apart(model_file, llama_cpp, tmp_path, cache):
    options = ["-m", model_file, "--ctx-size", "512", "--threads", "1", "--device", "none", cache]
    command = [llama_cpp / "bin/llama-batched-bench", *options, "-npp", "2", "-ntg", "1", "-npl", "2"]
    llama.dump(tmp_path / "run", command, "include=l_out-0")
    *_, prompts, generated = ([row[:2] for row in rows] for rows in rows_in(tmp_path / "run").values())
    first = prompts[0][0]
    assert prompts == [[first, 0], [first, 1], [first + 1, 0], [first + 1, 1]]
    assert generated == [[first, 2], [first + 1, 2]]


def test_sequences_that_share_a_prompt_get_no_rows(model_file, llama_cpp, tmp_path):
    options = ["-m", model_file, "--ctx-size", "512", "--threads", "1", "--device", "none", "--kv-unified"]
    command = [llama_cpp / "bin/llama-batched-bench", *options, "-npp", "2", "-ntg", "1", "-npl", "2", "-pps"]
    llama.dump(tmp_path / "run", command, "include=l_out-0")
    assert max(rows_in(tmp_path / "run")) == ringdump.open(tmp_path / "run").steps[-2]


def test_options_select_names_steps_and_statistics(model_file, tmp_path):
    command = llama.completion(model_file, passes=3)
    llama.dump(tmp_path / "run", command, "include=l_out-*", "steps=1", "data=stats", "model_name=smol")
    records = list(ringdump.open(tmp_path / "run").records(kind="output"))
    assert [(record["name"], record["step"]) for record in records] == [("l_out-0", 1), ("l_out-1", 1)]
    assert {record["model"] for record in records} == {"smol"}
    with pytest.raises(KeyError, match="statistics"):
        ringdump.open(tmp_path / "run").get("l_out-0")


@pytest.fixture
def lavapipe(llama_cpp, monkeypatch):
    """Lavapipe is a Vulkan driver that computes on the CPU. To ggml, its memory is not the host's."""
    drivers = list(llama_cpp.glob("share/vulkan/icd.d/lvp_icd.*.json"))
    if not drivers:
        pytest.skip("mesa-lavapipe is not installed beside llama.cpp")
    monkeypatch.setenv("VK_DRIVER_FILES", str(drivers[0]))


def test_tensors_on_a_vulkan_device_are_read(completed, model_file, lavapipe, tmp_path, monkeypatch):
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", "0")
    done = llama.dump(tmp_path / "run", llama.completion(model_file, "--verbose", device="Vulkan0"))
    assert f"offloaded {DEPTH + 1}/{DEPTH + 1} layers" in done.stderr
    on_host, on_device = completed[0], ringdump.open(tmp_path / "run")
    np.testing.assert_array_equal(on_device.get("inp_tokens"), on_host.get("inp_tokens", step=0))
    for name in ["attn_norm-0", "ffn_up-0", "l_out-0", "result_output"]:
        expected = on_host.get(name, step=0)
        assert np.linalg.norm(on_device.get(name) - expected) < 0.02 * np.linalg.norm(expected), name


def test_tensors_that_are_split_over_devices_are_skips_and_the_text_is_the_same(
    model_file, lavapipe, tmp_path, monkeypatch
):
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", "0,0,0")  # The model has three heads of keys.
    options = ["--split-mode", "tensor", "-ngl", "99", "-fa", "on", "-fit", "off", "--no-warmup"]
    command = llama.completion(model_file, *options, passes=3, device="Vulkan0,Vulkan1,Vulkan2")
    done = llama.dump(tmp_path / "run", command)
    assert done.stdout == llama.execute(command).stdout
    assert done.stderr.count("try --split-mode layer") == 1
    run = ringdump.open(tmp_path / "run")
    assert [record["step"] for record in run.records(name="inp_tokens")] == [0, 1, 2]
    assert {"attn_out-0", "result_output"} <= {event["name"] for event in run.events() if event["event"] == "skip"}


def test_the_program_is_unchanged_whichever_call_of_ours_fails(build, tmp_path):
    program = [build("ggml_program.c", "program"), "edit"]
    failing = build("failing_calls.c", "failing.so", "-shared", "-fPIC")
    expected = llama.execute(program).stdout
    whole = [(step, name) for step in range(2) for name in ["x", "squared", "tripled", "transposed"]]
    for number in itertools.count():
        path = tmp_path / str(number)
        script = f'FAILING_CALL={number} LD_PRELOAD="$0:$LD_PRELOAD" exec "$@"'
        done = llama.dump(path, ["sh", "-c", script, failing, *program])
        assert done.stdout == expected, number
        assert done.stderr.count("goes on without a dump") <= 1, done.stderr
        if "planted" not in done.stderr:
            break
        if not list(path.glob("*/*.index")):
            assert "goes on without a dump" in done.stderr, done.stderr
        elif [(record["step"], record["name"]) for record in ringdump.open(path).records()] != whole:
            assert not ringdump.open(path).status()["complete"], done.stderr
        shutil.rmtree(path, ignore_errors=True)
    assert number > 100


def test_a_program_is_dumped_and_prints_the_same(program, tmp_path):
    assert llama.dump(tmp_path / "run", program).stdout == llama.execute(program).stdout
    assert_holds_the_programs_values(tmp_path / "run")


@pytest.mark.parametrize("mode", ["watch", "edit", "stop"])
def test_a_programs_own_callback_keeps_working(program, tmp_path, mode):
    printed = llama.dump(tmp_path / "run", [*program, mode]).stdout
    assert printed.count("squared:") == 2
    assert printed == llama.execute([*program, mode]).stdout
    if mode == "watch":
        assert_holds_the_programs_values(tmp_path / "run")
    elif mode == "edit":
        assert not ringdump.open(tmp_path / "run").get("squared", step=1).any()
    else:
        assert names_in(tmp_path / "run") == ["x", "squared"]


def test_a_callback_sees_its_node_when_the_config_leaves_that_out(program, tmp_path):
    printed = llama.dump(tmp_path / "run", [*program, "watch"], "include=tripled").stdout
    assert printed == llama.execute([*program, "watch"]).stdout
    assert "squared" not in names_in(tmp_path / "run")
    assert "tripled" in names_in(tmp_path / "run")


@pytest.mark.parametrize(
    ("change", "difference"),
    [("LARGER", "its tensors have another size"), ("NAME_MOVED", "a tensor's data or name is in another place")],
)
def test_an_unknown_layout_is_refused_and_the_program_goes_on(build, tmp_path, change, difference):
    other = build("other_ggml.c", "other.so", f"-D{change}", "-shared", "-fPIC", "-Wl,--no-as-needed")
    program = build("ggml_program.c", "program", "-Wl,--no-as-needed", other)
    done = llama.dump(tmp_path / "run", [program, "watch"])
    refusal = f"program goes on without a dump: ringdump {ringdump.__version__} does not know this version of ggml"
    assert done.stderr.count(f"{refusal}: {difference}\n") == 1, done.stderr
    assert done.stdout == llama.execute([program, "watch"]).stdout
    assert not (tmp_path / "run").exists()


def test_a_ggml_that_binds_its_own_calls_is_dumped(build, tmp_path):
    other = build("other_ggml.c", "other.so", "-shared", "-fPIC", "-Wl,-Bsymbolic-functions")
    llama.dump(tmp_path / "run", [build("ggml_program.c", "program", other)])
    assert_holds_the_programs_values(tmp_path / "run")


def test_a_run_that_cannot_be_opened_does_not_stop_the_program(program, tmp_path):
    block_the_path = ["sh", "-c", 'touch "$RINGDUMP_RUN_PATH" && exec "$@"', "sh"]
    done = llama.dump(tmp_path / "run", [*block_the_path, *program])
    assert done.stderr.count("goes on without a dump") == 1
    assert done.stdout == llama.execute(program).stdout


@pytest.mark.parametrize("mode", ["RTLD_LOCAL", "RTLD_GLOBAL"])
def test_a_python_program_that_opens_ggml_is_dumped(build, tmp_path, mode):
    library = build("ggml_program.c", "program.so", "-shared", "-fPIC")
    script = f"""
import ctypes, sys
arguments = (ctypes.c_char_p * 2)(b"program", b"watch")
sys.exit(ctypes.CDLL(sys.argv[1], ctypes.{mode}).main(2, arguments))
"""
    assert llama.dump(tmp_path / "run", [sys.executable, "-c", script, library]).stdout.count("squared:") == 2
    assert_holds_the_programs_values(tmp_path / "run")


def test_the_python_package_has_the_adapter(build, tmp_path):
    program = build("ggml_program.c", "program")
    llama.execute([sys.executable, "-m", "ringdump", "run", "-o", tmp_path / "run", "--", program])
    assert_holds_the_programs_values(tmp_path / "run")


def test_the_command_may_lie_in_a_folder_with_a_space(build, tmp_path):
    folder = tmp_path / "my tools"
    folder.mkdir()
    for name in ["ringdump", "ggml-preload.so", "ggml-adapter.so"]:
        shutil.copy(BUILD / name, folder)
    llama.execute([folder / "ringdump", "run", "-o", tmp_path / "run", "--", build("ggml_program.c", "program")])
    assert_holds_the_programs_values(tmp_path / "run")


def test_a_program_without_ggml_gets_no_other_library_thread_or_file(tmp_path):
    script = """
import json, os
libraries = {os.path.basename(line.split()[-1]) for line in open("/proc/self/maps") if ".so" in line}
print(json.dumps([sorted(libraries), len(os.listdir("/proc/self/task")), os.listdir("/proc/self/fd")]))
"""
    command = [sys.executable, "-I", "-c", script]
    own_libraries, own_threads, own_files = json.loads(llama.execute(command).stdout)
    libraries, threads, files = json.loads(llama.dump(tmp_path / "run", command).stdout)
    parts_of_libc = ("libdl", "libpthread")
    assert [name for name in libraries if name not in own_libraries and not name.startswith(parts_of_libc)] == [
        "ggml-preload.so"
    ]
    assert threads == own_threads
    assert files == own_files
    assert not (tmp_path / "run").exists()


def test_a_program_keeps_its_own_preloaded_library(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", "libm.so.6")
    printed = llama.dump(tmp_path / "run", ["printenv", "LD_PRELOAD"]).stdout
    assert printed == f"libm.so.6:{BUILD.resolve()}/ggml-preload.so\n"


def test_a_program_with_address_sanitizer_still_starts(tmp_path):
    (tmp_path / "main.c").write_text('#include <stdio.h>\nint main(void) { puts("started"); }\n')
    llama.execute(["cc", "-fsanitize=address", tmp_path / "main.c", "-o", tmp_path / "program"])
    assert llama.dump(tmp_path / "run", ["setarch", "-R", tmp_path / "program"]).stdout == "started\n"


def test_each_process_of_a_job_has_its_own_part(program, tmp_path):
    llama.dump(tmp_path / "run", ["sh", "-c", '"$@" && "$@"', "sh", *program])
    assert_holds_the_programs_values(tmp_path / "run")
    assert_holds_the_programs_values(tmp_path / "run/process-2")
    assert [part["part"] for part in ringdump.nan(tmp_path / "run")["parts"]] == [".", "process-2"]
