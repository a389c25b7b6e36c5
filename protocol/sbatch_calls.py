"""Tells whether shell code submits a job that it does not wait for. Text that only mentions `sbatch` does not."""

import functools
import re

_NOT_CODE = re.compile(
    r"""
    \\. | (?<!\S)\#[^\n]* | \(\([^\n]{0,200}?\)\)
    | (?<!<)<<-?[ \t]*['"\\]?(?P<end>\w+)['"]?(?P<rest>[^\n]*)\n.*?(?:^\t*(?P=end)$|\Z)
    | (?P<runner>(?:\btrap|\beval|sh[ ]-\w*c)[ ]+)?
      (?P<quoted> '[^']*' | "(?: \\. | \$\([^()]*\) | (?!\$\([^()]*\))[^"\\] )*" )
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_SUBSTITUTION = re.compile(r"(?<!\\)(\$\(|`)[^)`]*\bsbatch\b.*", re.DOTALL)
# A script that submits itself when it is run by hand never does so as a job.
_HAS_NO_JOB = r"\[\[? +-z +\$\{?SLURM_JOB_?ID(?::?-)?\}? +\]\]?"
_OUTSIDE_A_JOB = re.compile(
    rf"\bif +{_HAS_NO_JOB}\s*;?\s*then\b(?s:.*?)(?=\b(?:else|elif|fi)\b|\Z)|{_HAS_NO_JOB} *&&[^;|\n]*"
)
_CALL = re.compile(
    r"""
    (?: ^(?:[ \t]*[^\s()]+\))? | [;&|`{] | (?<!=)\( ) [ \t]*
    (?: (?: if|then|else|elif|do|while|until|!|exec|eval|time|env|nohup|\w+=[^\s;&|(`]*
          | xargs(?:[ \t]+[-\d{]\S*)* ) [ \t]+ )*
    (?:[^\s=]{0,99}/)?sbatch(?![^\s<;)`]) (?P<words>(?:(?!&&)[^;\n])*)
    """,
    re.VERBOSE | re.MULTILINE,
)
_LEAVES_NO_JOB = re.compile(r"(?<!\S)(--wait|-W|--test-only|--version|-V|--help)(?![^\s)`<])")


def _code_in(found: re.Match[str]) -> str:
    if found["end"]:
        return " " + _NOT_CODE.sub(_code_in, found["rest"])
    if not (quoted := found["quoted"]):
        return " " if found[0] == "\\\n" else "_"
    text = quoted[1:-1]
    if found["runner"]:
        return f";{_NOT_CODE.sub(_code_in, text)} "
    if quoted[0] == '"' and (substitution := _SUBSTITUTION.search(text)):
        return _NOT_CODE.sub(_code_in, substitution[0])
    return "_" if re.search(r"[\s;&|(`]", text) else text


@functools.lru_cache(maxsize=8)  # The tasks of a batch have the same script.
def leaves_a_job(text: str) -> bool:
    if "sbatch" not in text:
        return False
    code = _OUTSIDE_A_JOB.sub("", _NOT_CODE.sub(_code_in, text))
    return any(not _LEAVES_NO_JOB.search(found["words"]) for found in _CALL.finditer(code))
