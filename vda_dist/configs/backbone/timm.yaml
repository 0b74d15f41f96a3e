# What `backbone=NAME` selects when NAME has no file here: the timm model of that name.
family: timm
