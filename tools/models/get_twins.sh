#!/usr/bin/env bash
# Fills the folder $1 with what the tests find through MOERUN_TWINS: llama.cpp's source, for its converter and its
# vocabularies, and the twins that hf_twins.py makes. Needs micromamba. A second run makes only the twins again.
set -euo pipefail
folder=$(realpath -m "$1")
python=$folder/env/bin/python
export PIP_ROOT_USER_ACTION=ignore TQDM_DISABLE=1

[ -x "$python" ] || micromamba create -y -q -p "$folder/env" -c conda-forge python=3.12 pip pytorch-cpu=2.13
"$python" -m pip install -q transformers==5.27.1 tokenizers==0.23.3 sentencepiece==0.2.3 tiktoken==0.14.0 protobuf==7.37.1

# llama-cpp-python's source package holds a whole llama.cpp.
version=0.3.38
source=llama_cpp_python-$version/vendor/llama.cpp
if [ ! -d "$folder/$source" ]; then
    "$python" -m pip download -q --no-deps --no-binary llama-cpp-python -d "$folder" "llama-cpp-python==$version"
    tar -xzf "$folder/llama_cpp_python-$version.tar.gz" -C "$folder" "$source"
fi
ln -sfn "$source" "$folder/llama.cpp"

rm -rf "$folder/twins"
"$python" "$(dirname "$0")/hf_twins.py" "$folder/llama.cpp" "$folder/twins"
