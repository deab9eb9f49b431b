"""Phase sets, each fragment's haplotype, and the methylation of each haplotype."""
