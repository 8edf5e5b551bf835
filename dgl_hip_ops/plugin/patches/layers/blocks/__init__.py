"""Has convolutions take the cheaper order on a block, where DGL runs their dense layers on all the sources."""
