from ._audit import audit as audit
from ._error_report import ErrorReport as ErrorReport
from ._heat_maps import heat_maps as heat_maps
from ._probes import probe_table as probe_table
from ._scores import disentanglement_scores as disentanglement_scores
from ._shift import ShiftReport as ShiftReport
from ._shift import shift_report as shift_report
