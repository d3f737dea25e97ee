"""`hl.main`."""

import subprocess
import sys

import numpy as np
import pytest

import halidepy as hl
from tests.exported import Linked, needs_cc

x = hl.Var("x")


@hl.alias(exported_doubler={"factor": 2})
@hl.generator("exported_scaler")
class Scaler:
    factor = hl.GeneratorParam(1)
    source, result = hl.InputBuffer(None, 1), hl.OutputBuffer(hl.Int(32), 1)

    def generate(self):
        self.result[x] = hl.i32(self.source[x]) * self.factor
        self.source.set_estimates([(0, 4096)])
        self.result.set_estimates([(0, 4096)])


def main(folder, words):
    hl.main(["gen.py", "-o", str(folder), *words.split()])
    return sorted(path.name for path in folder.iterdir())


@needs_cc
@pytest.mark.parametrize(
    ("words", "name", "factor"),
    [
        ("-g exported_scaler factor=5", "exported_scaler", 5),
        ("-g exported_doubler", "exported_doubler", 2),
        ("-f thrice factor=3 -g exported_doubler autoscheduler=Mullapudi2016", "thrice", 3),
    ],
)
def test_parameters_aliases_and_names(tmp_path, words, name, factor):
    written = main(tmp_path / "new", f"{words} source.type=uint8 target=host")
    assert written == [f"{name}.a", f"{name}.h", f"{name}.registration.cpp"]
    result = np.zeros(40, np.int32)
    assert Linked(tmp_path / "new" / written[0])(name, np.arange(40, dtype=np.uint8), result) == 0
    assert result.tolist() == list(range(0, 40 * factor, factor))


def test_each_kind_of_file_has_halides_ending(tmp_path, capsys):
    kinds = "o,h,assembly,bitcode,llvm_assembly,stmt,stmt_html,conceptual_stmt,schedule,hlpipe"
    words = (
        f"-g exported_doubler -n stem -r runtime -v 1 -e {kinds} -s Adams2019 source.type=int16 target=arm-64-windows"
    )
    endings = "bc conceptual.stmt h hlpipe ll obj s schedule.h stmt stmt.html"
    assert main(tmp_path, words) == ["runtime.obj", *(f"stem.{ending}" for ending in endings.split())]
    assert "vectorize" in (tmp_path / "stem.schedule.h").read_text()
    assert (tmp_path / "stem.bc").read_bytes().startswith(b"BC")
    assert capsys.readouterr().out.count("Generated file") == 11
    assert list(hl.deserialize_parameters(tmp_path / "stem.hlpipe")) == ["source"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-g exported_scaler", "Add target=host"),
        ("-g nothing target=host", "No Generator is named nothing"),
        ("-g exported_scaler target=host", "source.type"),
        ("-g exported_scaler target=host source.type=uint8 gain=1", "no generator parameter gain"),
        ("-g exported_scaler target=host source.type=uint8 -e cpp_stub", "cannot write the output cpp_stub"),
        ("-g exported_scaler target=host -e library", "library is no kind of output"),
        ("-g exported_scaler source.type=uint8 target=x86-64-linux,arm-64-linux", "cannot serve both"),
        ("-g exported_scaler target=host host", "neither a flag nor a setting"),
        ("-x", "unrecognized"),
    ],
)
def test_a_wrong_command_says_what_is_wrong(tmp_path, words, message):
    with pytest.raises(hl.HalideError, match=message):
        main(tmp_path, words)


def test_from_a_shell_an_error_is_no_traceback(tmp_path):
    done = subprocess.run([sys.executable, "-c", "import halidepy; halidepy.main()"], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("error: ") and "Traceback" not in done.stderr
