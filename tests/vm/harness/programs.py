"""Running a program to its end."""

import subprocess


class HarnessError(Exception):
    """The harness failed, which says nothing about Haulout."""


def run(*command, stdin="", codes=(0,), **options):
    """Returns the standard output."""
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, errors="replace", **options)
    if done.returncode not in codes:
        output = (done.stdout + done.stderr)[-4000:]
        raise HarnessError(f"{' '.join(words)} exited with code {done.returncode}\n{output}")
    return done.stdout
