"""Runs commands in Linux sandboxes, through a Pinfold daemon that it finds or starts.

    print(pinfold.run("echo hi").stdout.text)

    with pinfold.Sandbox(workspace=".") as box:
        box.exec(["pytest", "-q"], timeout_seconds=600).check()

Each name is imported at its first use, because the `pinfold` command passes through here on its way to exec.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api import *  # noqa: F403
else:

    def __getattr__(name):
        if name == "__all__" or not name.startswith("_"):
            from . import _api

            globals().update({each: getattr(_api, each) for each in (*_api.__all__, "__all__")})
        if name not in globals():
            raise AttributeError(f"module 'pinfold' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return __getattr__("__all__")


del TYPE_CHECKING
