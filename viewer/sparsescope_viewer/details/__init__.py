"""The selection and the model, in words and figures."""
