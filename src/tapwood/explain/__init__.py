"""Why an allele got its probability: for one site in words or a picture, and for all passing variants as a table."""
