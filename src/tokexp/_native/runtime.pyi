COMPILER: str
HAS_OPENMP: bool

def team_size(threads: int) -> int: ...
