# shellcheck shell=bash
# Completion for moerun. The program knows its commands and flags; the shell adds the paths.

_moerun() {
    local words=() word typed kind
    # Bash makes three words of --flag=value.
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $word == = ]] || words+=("$word")
    done
    typed=${2#=}

    {
        read -r kind
        mapfile -t COMPREPLY
    } < <("${1/#\~\//$HOME/}" __complete "${words[@]}" "$typed" 2>/dev/null)

    case $kind in
    files) compopt -o default ;;
    folders) compopt -o dirnames ;;
    models)
        compopt -o filenames -o plusdirs
        mapfile -t -O ${#COMPREPLY[@]} COMPREPLY < <(compgen -f -X '!*.gguf' -- "$typed")
        ;;
    esac
}

complete -F _moerun moerun
