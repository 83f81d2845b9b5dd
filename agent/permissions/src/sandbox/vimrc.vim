if 1
  let g:inboard_config = empty($XDG_CONFIG_HOME) ? $HOME . '/.config' : $XDG_CONFIG_HOME
  let g:inboard_files = has('nvim') ? [stdpath('config') . '/init.lua', stdpath('config') . '/init.vim'] : [$HOME . '/.vimrc', $HOME . '/.vim/vimrc', g:inboard_config . '/vim/vimrc', $HOME . '/.exrc', $VIMRUNTIME . '/defaults.vim']
  for $MYVIMRC in filter(g:inboard_files, 'filereadable(v:val)')[:0]
    source $MYVIMRC
  endfor
endif
