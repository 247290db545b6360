"""DICOM images, through pydicom."""
