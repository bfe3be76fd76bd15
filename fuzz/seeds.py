"""Writes a corpus for each fuzz target, from the kernels of the repository: seeds.py MGPU FOLDER."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent
ARTIFACT_HEADER_BYTES = 24
LONGEST_SEED = 12000


def parts(pattern: str) -> list[str]:
    return [part for path in ROOT.glob(pattern) for part in path.read_text().split("// -----")]


def kernels(source: str) -> Iterator[str]:
    """Each kernel by itself, with one op on a line and its aliases written out, so that a mutator sees its types."""
    source = re.sub(r"\n\s+(?=:|->)", " ", re.sub(r"\s*//.*", "", source))
    for name, value in reversed(re.findall(r"^([!#]\w+) = (.*)", source, re.MULTILINE)):
        source = re.sub(rf"{name}(?![\w.])", value, source.replace(f"{name} = {value}", ""))
    functions = re.split(r"^(?=func\.func)", source, flags=re.MULTILINE)[1:]
    helpers = "".join(function for function in functions if function.startswith("func.func private"))
    for function in functions:
        if "mgpu.semantics" in function:
            yield (helpers if "call" in function else "") + function


def attributes(text: str) -> set[str]:
    return set(re.findall(r"#mgpu\.(\w+(?:<.*?>(?=, #|, \w+ =|[]}]))?)", text))


def main() -> None:
    mgpu, folder = sys.argv[1], Path(sys.argv[2])
    seeds: dict[str, set[str]] = {"ir": set(), "attribute": set(), "ptx": set(), "artifact": set()}
    examples = parts("examples/*.mlir") + re.findall(
        r"```mlir\n(.*?)```", (ROOT / "docs/ops.md").read_text(), re.DOTALL
    )
    for source in examples + parts("lit/**/*.mlir"):
        seeds["ir"].update(kernels(source))
        seeds["attribute"] |= attributes(source)
    for kernel in examples:
        compiled = subprocess.run([mgpu, "compile", "-"], input=kernel.encode(), capture_output=True, check=False)
        if compiled.returncode == 0:
            body = json.loads(compiled.stdout[ARTIFACT_HEADER_BYTES:])
            for variant in body[0]["variants"]:
                seeds["ptx"].add(re.sub(r"\s*//.*", "", variant["ptx"]))
                variant["ptx"] = ""
            seeds["artifact"].add(json.dumps(body, separators=(",", ":")))
    for target, texts in seeds.items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for number, text in enumerate(sorted(text for text in texts if len(text) <= LONGEST_SEED)):
            (folder / target / f"seed-{number}").write_text(text)


if __name__ == "__main__":
    main()
