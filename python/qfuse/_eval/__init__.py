"""`qfuse eval`: what each scheme and exchange costs a model."""
