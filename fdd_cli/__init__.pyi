# The Python interface: each command as a function, a run as a module, and the f-DD loss for one's own loop.

from .divergences import discrepancy as discrepancy
from .errors import FddError as FddError
from .errors import InputError as InputError
from .terms.base import reverse_gradient as reverse_gradient
from .terms.methods.fdd import fdd_loss as fdd_loss
from .version import __version__ as __version__
from .workflows.bound import bound as bound
from .workflows.data import cache_info as cache_info
from .workflows.data import check_data as check_data
from .workflows.data import clear_cache as clear_cache
from .workflows.data import fetch_data as fetch_data
from .workflows.data import list_data as list_data
from .workflows.estimate import estimate_divergence as estimate_divergence
from .workflows.export import export as export
from .workflows.reference import list_presets as list_presets
from .workflows.reference import schema as schema
from .workflows.reference import show_preset as show_preset
from .workflows.report import report as report
from .workflows.sweep import plan_sweep as plan_sweep
from .workflows.sweep import sweep as sweep
from .workflows.train import train as train
from .workflows.use import evaluate as evaluate
from .workflows.use import load as load
from .workflows.use import predict as predict
from .workflows.use import read_images as read_images
