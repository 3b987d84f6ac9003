"""Runs inside PostgreSQL: imports modules from the text that a function's body carries."""

import builtins
import sys


def load(sources: "dict[str, str]", entry_module: str, entry_function: str) -> object:
    # The modules get builtins of their own, so no other code in the backend sees this importer.
    private_builtins = dict(vars(builtins))
    modules: dict[str, object] = {}

    def module_named(name: str) -> object:
        parent_name, _, child = name.rpartition(".")
        parent = module_named(parent_name) if parent_name else None
        if name not in modules:
            module = modules[name] = type(sys)(name)
            vars(module)["__builtins__"] = private_builtins
            # dataclasses looks a class's module up in sys.modules while the class is being made.
            displaced = sys.modules.get(name)
            sys.modules[name] = module
            try:
                exec(compile(sources[name], name, "exec"), vars(module))
            except BaseException:
                del modules[name]
                raise
            finally:
                del sys.modules[name]
                if displaced:
                    sys.modules[name] = displaced
            if parent:
                setattr(parent, child, module)
        return modules[name]

    def private_import(
        name: str, globals: None = None, locals: None = None, fromlist: "tuple[str, ...]" = (), level: int = 0
    ) -> object:
        if name not in sources:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = modules.get(name) or module_named(name)
        if not fromlist:
            return modules[name.partition(".")[0]]
        for item in fromlist:
            if not hasattr(module, item) and f"{name}.{item}" in sources:
                module_named(f"{name}.{item}")
        return module

    private_builtins["__import__"] = private_import
    return getattr(module_named(entry_module), entry_function)
