# All that building, testing and running Tutti need on Linux, without root. See docs/installing.md.
name: tutti
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=14
  - conda-gcc-specs  # makes the compiler use this environment's headers and libraries
  - cmake
  - ninja
  - ccache
  - pkg-config
  - openmpi=5
  - hdf5=1.14
  - onednn=3
  - blis=*=openmp*
  - libhwloc
  - libxml2-devel  # hwloc's pkg-config file asks for it
  - yaml-cpp
  - cli11
  - fmt=12
  - nlohmann_json
  - zlib
  - libdeflate
  - liblzf
  - zstd
  - blosc
  - lz4-c
  - bzip2
  - liblzma-devel
  - libjpeg-turbo
  - libpng
  - libzip
  - libutf8proc
  - icu
  - libonnx
  - libprotobuf
  # For the tests only.
  - doctest
  - python
  - pytest
  - h5py
  - numpy
  - pillow
  - pyyaml
  - scikit-learn
  - onnx
  - onnxruntime
  - tensorboard
  - zsh
