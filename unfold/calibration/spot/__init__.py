"""Calibration from one compact spot of light, which shows too little of the code to a generic scene prior."""
