"""FedAmend at the edge: BERT, a BiLSTM and a CRF, with a loss for sites that label only some types."""
