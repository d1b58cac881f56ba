-- The log of who did what. It keeps about the last 10,000 entries, until the fleet has logged nothing for 90 days.

function add_to_log(who, action, what, subject)
  call('XADD', Key.log, 'MAXLEN', '~', '10000', '*', 'who', who, 'action', action, 'what', what,
    'subject', subject or '')
  call('EXPIRE', Key.log, 90 * 86400)
end
