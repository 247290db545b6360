"""Fills boxes, for artefacts and for augmentation."""
