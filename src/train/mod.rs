//! Takes a labelled set to a trained model.
