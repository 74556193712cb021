"""Folds records into a batch. It writes nothing."""
