"""The strengths and forms of smooths' penalties, by restricted maximum likelihood."""
