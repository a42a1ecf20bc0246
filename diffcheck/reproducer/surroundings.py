"""What a reproducer needs of the process that made it: variables, and folders to import from.

A reproducer gets attached to bug reports. So it holds only the variables that a framework or the
kernel's own code reads, and none whose name or value could be a secret's.
"""

import ast
import linecache
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..introspect.own_code import syntax_of
from ..introspect.static import file_of
from ..run.environment import library_settings
from ..run.modules import is_users_module

_PRIVATE = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|LICEN[CS]E|APIKEY|AUTH|COOKIE|SESSION|PRIVATE|TOKEN(?!S|IZ)"
    r"|(^|_)(KEYS?|PASS|PWD|PW|PIN|USER(NAME)?|LOGNAME|HOST(NAME)?|URL|URI|ADDR(ESS)?|ID)(_|$)",
    re.IGNORECASE,
)
_OF_ONE_MACHINE = re.compile(r"_VISIBLE_DEVICES$")
_SIMPLE = re.compile(r"[\d.,:; +-]{0,16}|[A-Za-z_-]{1,16}\d{0,3}")  # a number or a word
_OPTION_LIST = re.compile(r"_(FLAGS|CONF|CONFIG|OPTIONS|OPTS|PLATFORMS|PRECISION|BACKENDS|LIST)$")
_READ = re.compile(
    r"""(?:environ(?:\.\w+)?|getenv)\s*[\[(]\s*["'](\w+)|["'](\w+)["'] in \S*environ"""
)


def imported_by(files: Iterable[str]) -> dict[str, str]:
    """The user's modules that these files import, directly or not, with the file of each."""
    found: dict[str, str] = {}
    waiting = list(files)
    by_file = {file_of(name): name for name in list(sys.modules)}
    for file in waiting:
        package = by_file.get(file, "").split(".")[: None if file.endswith("__init__.py") else -1]
        for name in _imports(syntax_of(file), package):
            if name not in found and is_users_module(name):
                found[name] = file_of(name)
                waiting.append(found[name])
    return found


def _imports(tree: ast.Module, package: list[str]) -> Iterable[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else []
            module = ".".join(filter(None, [*above, node.module]))
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def import_folders(modules: Mapping[str, str]) -> list[str]:
    """Where the path must lead for each of these modules to be found."""
    folders: list[str] = []
    for name, file in modules.items():
        depth = name.count(".") + file.endswith("__init__.py")
        folders += map(str, Path(file).absolute().parents[depth : depth + 1])
    return list(dict.fromkeys(folders))


def variables_for(files: Iterable[str], given: Mapping[str, str]) -> dict[str, str]:
    """`files` are the kernel's, and `given` is what its worker got beyond this process's own."""
    texts = ("".join(linecache.getlines(file)) for file in files)
    read = {name for text in texts for match in _READ.findall(text) for name in match}
    settings = library_settings()
    chosen = {
        name: value
        for name, value in sorted(os.environ.items())
        if (name in settings or name in read) and not _OF_ONE_MACHINE.search(name)
        if _SIMPLE.fullmatch(value) or (name in settings and _is_option_list(name, value))
    }
    return {
        name: value
        for name, value in {**chosen, **given}.items()
        if not _PRIVATE.search(name) and not re.search("://.*@", value)
    }


def _is_option_list(name: str, value: str) -> bool:
    return bool(_OPTION_LIST.search(name)) and not _PRIVATE.search(value) and "://" not in value
