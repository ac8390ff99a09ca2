"""All that imports a framework or a tracker. It is installed as `lrlog.integrations`."""

# The modules in which the trainers keep their classes, for `lrlog.common.packages.loaded`.
KERAS_CALLBACKS = "keras.callbacks tf_keras.callbacks"
LIGHTNING_LOGGERS = "lightning.pytorch.loggers pytorch_lightning.loggers"
FABRIC_LOGGERS = "lightning.fabric.loggers lightning_fabric.loggers"
TRAINER_CALLBACKS = "transformers.integrations.integration_utils"
