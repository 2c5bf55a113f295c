from ._constrained import ConstrainedRegressor as ConstrainedRegressor
from ._joint import JointClassifier as JointClassifier
from ._reweighted import ReweightedClassifier as ReweightedClassifier
from ._reweighted import ReweightedRegressor as ReweightedRegressor
from ._subspace import SubspaceClassifier as SubspaceClassifier
from ._subspace import SubspaceRegressor as SubspaceRegressor
from ._threshold import ThresholdClassifier as ThresholdClassifier
