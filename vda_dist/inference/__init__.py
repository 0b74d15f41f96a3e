"""Using a trained model: prediction, events, export, labelling and the report."""
