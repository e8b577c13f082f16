"""Least squares under a constraint, as plain functions of arrays. Nothing here knows of models.

Weights are [group, output, input]. A plain layer is one group, and a depthwise one has a group per input channel.
"""
