# The types of the extension module, which is built from native/bindings. This folder holds no code.
from . import actions as actions
from . import adjacent as adjacent
from . import bias as bias
from . import runtime as runtime
from . import set_bpe as set_bpe
from . import text as text
