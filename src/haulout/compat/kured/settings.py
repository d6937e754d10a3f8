"""The value of each flag, from the arguments as pflag reads them and then from the environment."""

import csv
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from haulout.api.durations import exact_seconds
from haulout.compat.kured.flags import FLAGS, VARIABLE_PREFIX, Fate, Type, variable_of
from haulout.compat.kured.installation import Installation, Word, shown

T = TypeVar("T")

_TRUTHS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True)
_TRUTHS |= dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False)
_FLAG_OF = {variable_of(flag): flag for flag in FLAGS}


class Settings:
    """A flag whose value the input does not hold counts as not given, and is warned about."""

    def __init__(self, kured: Installation) -> None:
        self._kured = kured
        self._words: dict[str, list[Word]] = {}
        self._read_arguments()
        self._read_environment()
        self.unknown: set[str] = set()
        for name, words in self._words.items():
            if not all(word.known for word in words):
                self.unknown.add(name)
                self._words[name] = [word for word in words if word.known]
        for name in FLAGS:
            self._account_for(name)

    def is_given(self, name: str) -> bool:
        return bool(self._words.get(name))

    def each(self, name: str, parse: Callable[[str], T]) -> list[T]:
        """`parse` raises ValueError with words that follow the value, such as `is not a day`."""
        if not self.is_given(name):
            return [parse(item) for item in _split(FLAGS[name].type, FLAGS[name].default, default=True)]
        values = []
        for word in self._words[name]:
            item = word.text
            try:
                for item in _split(FLAGS[name].type, word.text):
                    values.append(parse(item))
            except ValueError as error:
                raise word.error(f"--{name}: {shown(item)} {error}") from None
        return values

    def one(self, name: str, parse: Callable[[str], T]) -> T:
        return self.each(name, parse)[-1]

    def text(self, name: str) -> str:
        return self.one(name, str)

    def is_on(self, name: str) -> bool:
        return self.one(name, _truth)

    def number(self, name: str) -> int:
        return self.one(name, _number)

    def seconds(self, name: str) -> int:
        return self.one(name, _seconds)

    def _set(self, name: str, word: Word) -> None:
        if FLAGS[name].type in ("list", "repeated"):
            self._words.setdefault(name, []).append(word)
        else:
            self._words[name] = [word]

    def _read_arguments(self) -> None:
        words, strays = iter(self._kured.arguments), 0
        for word in words:
            name, equals, value = word.text.removeprefix("--").partition("=")
            if word.text == "--":
                strays += len(list(words))
            elif word.text.startswith("--") and name in FLAGS:
                if equals or FLAGS[name].type == "bool":
                    self._set(name, word._replace(text=value if equals else "true"))
                elif (following := next(words, None)) and not following.text.startswith("--"):
                    self._set(name, following)
                else:
                    raise word.error(f"--{name} has no value")
            elif not word.known and "$(" in name:
                self._kured.pauses.append(
                    f"the argument at line {word.manifest.line_of(word.path)} comes from a variable that "
                    "the input does not hold, and may be any flag. Carry it over by hand"
                )
            elif flag := re.match("--?[A-Za-z][-A-Za-z0-9_]{0,40}", word.text):
                if flag[0][2:] in FLAGS:
                    raise word.error(f"{flag[0]} needs '=' before its value, or the value as its own item")
                # Never with its value, which may be a token.
                self._kured.warnings.append(f"the unknown flag {flag[0]} is not carried over")
            else:
                strays += 1
        if strays:
            self._kured.warnings.append(
                f"arguments that belong to no flag are left out, as kured does: {strays}. A flag that is "
                "true or false takes its value only after '='"
            )

    def _read_environment(self) -> None:
        warn = self._kured.warnings.append
        arguments_win = self._kured.is_older_than(1, 16, 2)
        for variable, word in self._kured.environment.items():
            if not (name := _FLAG_OF.get(variable)):
                if variable.startswith(VARIABLE_PREFIX):
                    warn(f"the unknown variable {variable} is not carried over")
            elif FLAGS[name].type == "repeated" and not arguments_win:
                warn(f"{variable} is not carried over: kured ignores it since 1.16.2")
            elif arguments_win and self.is_given(name):
                warn(f"{variable} is not carried over: before 1.16.2, kured prefers --{name}")
            else:
                if self.is_given(name) and FLAGS[name].fate is Fate.CARRIED:
                    verb = "adds to" if FLAGS[name].type == "list" else "overrides"
                    warn(f"{variable} {verb} --{name}, as in kured since 1.16.2")
                if FLAGS[name].type == "int":
                    # Unlike an argument, a variable is never octal.
                    word = word._replace(text=re.sub("^([-+]?)0+(?=[0-9])", r"\1", word.text))
                self._set(name, word)

    def _account_for(self, name: str) -> None:
        flag, kured = FLAGS[name], self._kured
        parse = _PARSERS.get(flag.type, str)
        # Even for a flag that is not needed, because kured would not have started with a bad value.
        values = self.each(name, parse)
        if flag.fate is Fate.WARNED:
            default = [parse(item) for item in _split(flag.type, flag.default, default=True)]
            if name in self.unknown or values != default:
                kured.warnings.append(f"--{name} is not carried over: {flag.note}")
        elif flag.fate is Fate.CARRIED and name in self.unknown:
            (kured.pauses if flag.limits_reboots else kured.warnings).append(
                f"--{name} is not carried over, because the input does not hold its value. If that is in a "
                "ConfigMap, import the ConfigMap too. Otherwise carry it over by hand"
            )


def _split(type_: Type, text: str, *, default: bool = False) -> Iterator[str]:
    if type_ == "list":
        try:
            yield from next(csv.reader(text.splitlines()[:1], strict=True), [])
        except csv.Error:
            raise ValueError("is not a list with commas") from None
    elif not (default and type_ == "repeated"):
        yield text


def _truth(text: str) -> bool:
    if text not in _TRUTHS:
        raise ValueError("is not true or false")
    return _TRUTHS[text]


def _number(text: str) -> int:
    if re.fullmatch("[-+]?0[0-7]{1,10}", text):
        return int(text, 8)
    if not re.fullmatch(
        "[-+]?(0|[1-9][0-9]{0,8}|0[xX][0-9a-fA-F]{1,7}|0[oO][0-7]{1,10}|0[bB][01]{1,30})", text
    ):
        raise ValueError("is not a whole number of at most 9 digits")
    return int(text, 0)


def _seconds(text: str) -> int:
    """Rounded up. kured skips a delay that is negative."""
    try:
        seconds = math.ceil(exact_seconds(text.removeprefix("-")))
    except ValueError:
        raise ValueError("is not a duration such as 300s, 5m or 1h30m") from None
    return 0 if text.startswith("-") else seconds


_PARSERS: dict[Type, Callable[[str], Any]] = {"bool": _truth, "int": _number, "duration": _seconds}
