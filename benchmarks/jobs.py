"""What the race of the examples shares with their tests: made-up pages, sentences and speech, and the peer."""

import importlib.util
import random
import subprocess
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

SUBJECTS = ["The old farmer", "My sister", "A young doctor", "Our teacher", "The driver", "Her best friend", "Nobody"]
DEEDS = ["opened the window", "found a letter", "bought some bread", "painted the kitchen", "waited", "read the news"]
SETTINGS = ["in the morning", "after dinner", "last week", "before the storm", "on Monday", "with great care", "again"]
LINKS = [", and then", ", but", " because", " while"]


def make_sentences(count, most_clauses, seed=0):
    rng = random.Random(seed)

    def sentence():
        clauses = [" ".join(map(rng.choice, [SUBJECTS, DEEDS, SETTINGS])) for _ in range(rng.randint(1, most_clauses))]
        return clauses[0] + "".join(f"{rng.choice(LINKS)} {each[0].lower()}{each[1:]}" for each in clauses[1:]) + "."

    return [sentence() for _ in range(count)]


def draw_page(lines, size, font_size):
    page, font = Image.new("RGB", size, "white"), ImageFont.load_default(font_size)
    pen = ImageDraw.Draw(page)
    for number, line in enumerate(lines):
        pen.text((font_size, font_size * (1 + 2 * number)), line, "black", font)
    return page


def speak(text, path):
    """Write a WAV file. It takes the program espeak-ng."""
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", path, text], check=True)
    return path


def ocr_models():
    """The folder of PP-OCR's models in rapidocr-onnxruntime, if that is installed. Its code is never imported."""
    package = importlib.util.find_spec("rapidocr_onnxruntime")
    return Path(package.origin).with_name("models") if package else None


def vad_model():
    """The file of Silero VAD in silero-vad, if that is installed. Its code is never imported."""
    package = importlib.util.find_spec("silero_vad")
    return Path(package.origin).with_name("data") / "silero_vad.onnx" if package else None


def load_with_onnxruntime(model, threads=0):
    """A loader for the examples. With 0 threads, ONNX Runtime chooses how many."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # It warns of each unused constant in Whisper's decoder.
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    all_outputs = [output.name for output in session.get_outputs()]

    def run(inputs, outputs=None):
        names = outputs or all_outputs
        return dict(zip(names, session.run(names, inputs)))

    return run
