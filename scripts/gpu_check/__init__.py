"""The parts of scripts/gpu-check. They need only Python's standard library.

`plan` lists the checks. Each is a function of a `trial.Trial`, which runs its commands and gathers
what it finds. The programs that they record are in tests/programs.
"""
