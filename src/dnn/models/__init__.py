"""A Net together with what comes before and after it: picture in; class, boxes, mask, points or text out."""

from dnn.models.base import Model
from dnn.models.detection import DetectionModel
from dnn.models.peaks import ClassificationModel, KeypointsModel, SegmentationModel
from dnn.models.text_detection import TextDetectionModel, TextDetectionModel_DB, TextDetectionModel_EAST
from dnn.models.text_recognition import TextRecognitionModel

__all__ = [
    "ClassificationModel",
    "DetectionModel",
    "KeypointsModel",
    "Model",
    "SegmentationModel",
    "TextDetectionModel",
    "TextDetectionModel_DB",
    "TextDetectionModel_EAST",
    "TextRecognitionModel",
]
