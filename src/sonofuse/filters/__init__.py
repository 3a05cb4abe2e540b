"""Operations on voxels that know nothing of hearts or files."""
