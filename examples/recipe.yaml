num_epochs: 6
peak_lr: 0.5

training_modifiers:
  - !EpochRangeModifier
    start_epoch: 0
    end_epoch: eval(num_epochs)

  - !LearningRateFunctionModifier
    lr_func: linear
    init_lr: eval(peak_lr / 10)
    final_lr: eval(peak_lr)
    start_epoch: 0
    end_epoch: 1

  - !LearningRateModifier
    lr_class: MultiStepLR
    lr_kwargs: {milestones: [3, 5], gamma: 0.2}
    init_lr: eval(peak_lr)
    start_epoch: 1
