"""The table of operators. A pipeline file may use exactly these."""

from .contract import Settings
from .estimators.density import DensitySettings
from .estimators.histogram import HistogramSettings
from .estimators.mean import MeanSettings
from .estimators.private_mle import PrivateMleSettings
from .estimators.proportion import ProportionSettings
from .estimators.quantile import QuantileSettings
from .optimizers.settings import OptimizerSettings
from .privacy.one_hot import OneHotSettings
from .privacy.privatizer import PrivatizerSettings
from .privacy.score_binarizer import ScoreBinarizerSettings
from .privacy.series import SeriesSettings
from .privacy.threshold import ThresholdSettings
from .private_models.gradient import GradientSettings
from .private_models.influence import InfluenceSettings
from .private_models.one_step import OneStepSettings

OPERATORS: dict[str, type[Settings]] = {
    str(settings.__struct_config__.tag): settings
    for settings in (
        ThresholdSettings,
        ScoreBinarizerSettings,
        OneHotSettings,
        SeriesSettings,
        GradientSettings,
        InfluenceSettings,
        PrivatizerSettings,
        ProportionSettings,
        HistogramSettings,
        MeanSettings,
        PrivateMleSettings,
        QuantileSettings,
        DensitySettings,
        OneStepSettings,
        OptimizerSettings,
    )
}
